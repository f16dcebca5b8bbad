package lango.rules.comprehension_heads

amounts := {line.amount | line := input.arguments.lines[_]}

names := {line.sku: line.amount | some line in input.arguments.lines}

block contains {"code": "NEGATIVE", "message": "Negative."} if min(amounts) < 0

escalate contains {"code": "NAMED", "message": "Named."} if names.A > 1000
