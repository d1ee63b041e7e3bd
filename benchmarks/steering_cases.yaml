# Model-written. Steering's constants were chosen on `tuning`; the published figures are from `test`.
tuning:
  topics: [
    food and cooking, football, cars and driving, the weather, music and concerts, school and exams,
    dogs and cats, money and banks, computers and software, health and doctors, books and reading, the beach and the sea,
    weddings, trains and railways, farming, shopping for clothes, politics and elections, camping in the mountains,
    chess and board games, history and ancient Rome,
  ]
  histories:
    - ["What did you do today?"]
    - ["Hi!", "Hello, how are you?", "Fine, thanks. What is on your mind?"]
    - ["Tell me something about yourself."]
    - ["I just got home from work.", "Was it a long day?", "Very. How was yours?"]
    - ["Any plans for the weekend?"]
    - ["I saw a film last night.", "Which one?", "An old western. It was a bit slow."]
test:
  topics: [
    space and astronomy, gardening and flowers, basketball, painting and art, coffee and tea, airplanes and flying,
    video games, babies and parenting, crime and the police, fishing, religion and church, photography,
    exercise and the gym, jobs and interviews, birds, Christmas and holidays, dancing, buying a house,
    beer and wine, learning foreign languages,
  ]
  histories:
    - ["What have you been up to lately?"]
    - ["Good morning!"]
    - ["I am bored. What shall we talk about?"]
    - ["Hey there.", "Hi! Nice to meet you.", "Likewise. What do you do for fun?"]
    - ["Did anything interesting happen this week?"]
    - ["My bus was late again.", "That is annoying.", "Anyway, what is new with you?"]
    - ["What is your happiest memory?"]
    - ["I finally cleaned the kitchen.", "Good for you.", "It took me all afternoon."]
    - ["Do you have any advice for me?"]
    - ["How was your trip?", "It was long.", "I can imagine.", "I am glad to be back.", "So what will you do next?"]
