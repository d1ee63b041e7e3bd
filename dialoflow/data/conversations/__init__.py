"""What the formats share on the way from records to conversations: messages, roles, order, branches and calls."""
