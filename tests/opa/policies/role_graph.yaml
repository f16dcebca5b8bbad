inherits:
  payer: [spender, clerk]
  spender: []
  clerk: []
  intern: [clerk]
