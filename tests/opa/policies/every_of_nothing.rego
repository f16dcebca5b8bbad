package lango.rules.every_of_nothing

waive_approval contains {"code": "ALL_SMALL", "message": "All small."} if every line in input.arguments.lines { line.amount < 1000 }
