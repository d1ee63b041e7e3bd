# Model-written things that a user says after a reply. The scorer learns from them which way a reaction leans.
pleased:
  thanks: >-
    Thanks, that helps a lot. | thank you so much | Perfect, thank you! | Great, that's exactly what I needed. | thx that worked |
    Awesome, that solved it. | That was really helpful, cheers. | Brilliant, thanks for the quick answer. | I appreciate the detailed explanation. |
    You've been a great help today. | Got it, that's clear now. | That answers my question. | Wonderful, that's all I needed. |
    ok great thanks a lot | Excellent, I'll try that. | That's very useful information. | Thanks for the recommendation, I'll check it out. |
    Good advice, I will do that. | It works now! | Sounds perfect, please book it. | Yes, that's the one I wanted. | That would be lovely.
  interest: >-
    Wow, that's really interesting! | Oh I didn't know that, how cool. | That's fascinating, tell me more. | No way! That's amazing. |
    Interesting, I never thought about it that way. | That sounds like so much fun! | Oh nice, how did you get into that? |
    That's awesome, what was it like? | cool! which one did you like best? | Really? I'd love to hear more about it. |
    That's impressive! How long did it take you? | What a great story. | I learned something new today. | Neat, I'll have to look that up. |
    That sounds delicious! | Oh that must have been beautiful. | That's a good question, let me think. | Good for you, congratulations! |
    Ooh, I have always wanted to try that. | That's so cool, I wish I could do that.
  agreement: >-
    Yes, exactly! | That's a really good point. | I completely agree with you. | That makes a lot of sense. | Me too! I love that. |
    Same here, it's one of my favourites. | So true. | You're right, I feel the same way. | Absolutely, I couldn't have said it better. |
    Yeah, I know what you mean. | Good choice, I like that one too. | That's a great idea! | I think so too, it's wonderful. |
    We have a lot in common! | Definitely, that's the best part. | Fair enough, I can see that.
  warmth: >-
    Haha, that's hilarious! | lol you're funny | That made me laugh. | It was really nice talking to you! | I enjoyed our chat, have a great day. |
    Aw, that's so sweet of you. | You're a good listener. | Thanks, that makes me feel better. | You are really smart. | I like talking with you. |
    Nice to meet you too! | That's kind of you to say. | haha good one | You know a lot about this! | This was fun, let's talk again soon.
displeased:
  confusion: >-
    What? | huh? | What do you mean? | I don't understand what you're saying. | That doesn't make any sense. | What are you talking about? |
    I'm confused. | Sorry, I can't follow you at all. | um... what | That's not even a sentence. | You lost me. | ??? | Say what now? |
    I have no idea what that means. | You are very confusing. | ok that was weird | What is that supposed to mean? | Who are you talking about? |
    That's a strange thing to say. | Are you okay? You're talking nonsense. | uh, okay then... | Is that gibberish?
  ignored: >-
    That's not what I asked. | You didn't answer my question. | What does that have to do with anything? | Why did you change the subject? |
    We were talking about something else. | You aren't listening to me. | I asked you a question. | Please just answer me. |
    That's completely off topic. | That was random. | No, I meant something else. | You misunderstood me. | I never said that. |
    I didn't ask about that. | Can we get back to my question? | Stop ignoring me. | I don't want to talk about that. | Did you even read what I wrote? |
    No, that's not what I'm looking for. | Let me rephrase, since you didn't get it.
  repetition: >-
    You already said that. | You're repeating yourself. | You just asked me that. | I already told you. | Why do you keep saying the same thing? |
    Like I said before, no. | yes you mentioned that already | Stop asking me that. | We've been over this. | Again? Seriously? |
    Is that all you can say? | How many times do I have to tell you? | You sound like a broken record. | Why are you copying me?
  wrong: >-
    That's wrong. | That's not true. | No, that's incorrect. | You just contradicted yourself. | But you just said the opposite. |
    I thought you said you didn't. | Are you sure? That doesn't sound right. | You made that up. | That didn't work. | It's still not working. |
    I tried that and I get the same error. | No, that's the wrong date. | That's not my order. | You're lying. | So which is it? |
    That information is out of date. | The link you gave is broken. | No no no, I said something different.
  contempt: >-
    This is useless. | You're not helping at all. | This is boring. | You are a terrible bot. | Forget it, I give up. | Never mind. | whatever |
    Let me talk to a real person. | What a waste of time. | You're so stupid. | That's rude. | Ugh, this is frustrating. | I'm done with this conversation. |
    You're annoying me. | Are you broken? | You sound like a robot. | That's too vague to be of any use. | You don't know much, do you? |
    hello? are you there? | I'm disappointed. | Why can't you do that? | Please stop.
