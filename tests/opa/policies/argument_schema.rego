package lango.rules.argument_schema

schema := {
	"required": ["note", "lines"],
	"properties": {"lines": {"items": {"required": ["sku", "amount"]}}},
}

block contains {"code": "SHAPE", "message": "Shape."} if {
	[is_valid, _] := json.match_schema(input.arguments, schema)
	not is_valid
}
