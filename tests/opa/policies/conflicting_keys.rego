# Blocks: two different values
package lango.rules.conflicting_keys

positions := {line.sku: index | some index, line in input.arguments.lines}

waive_approval contains {"code": "FIRST", "message": "First."} if positions.A >= 0
