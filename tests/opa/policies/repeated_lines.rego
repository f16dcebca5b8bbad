package lango.rules.repeated_lines

skus := [line.sku | some line in input.arguments.lines]

escalate contains {"code": "REPEATED", "message": "Repeated."} if count(skus) != count({sku | some sku in skus})
