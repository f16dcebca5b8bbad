package lango.rules.odd_reference

block contains {"code": "ODD_REFERENCE", "message": "That is not one of our references."} if {
	input.tool.name == "status"
	not regex.match(`^[A-Z]+-[0-9]+$`, input.arguments.reference)
}
