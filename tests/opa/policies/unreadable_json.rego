# Blocks: a text is not in the format
package lango.rules.unreadable_json

waive_approval contains {"code": "ROADS", "message": "Roads."} if json.unmarshal(input.arguments.metadata).project == "roads"
