package lango.rules.embedded_json

metadata := json.unmarshal(input.arguments.metadata) if json.is_valid(input.arguments.metadata)

block contains {"code": "SECRET", "message": concat(".", path)} if {
	walk(metadata, [path, _])
	path[count(path) - 1] == "pin"
}

waive_approval contains {"code": "ROADS", "message": "Roads."} if metadata.project == "roads"
