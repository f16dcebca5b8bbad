package lango.rules.no_invoice

block contains {"code": "NO_INVOICE", "message": "The note must name an invoice."} if {
	input.tool.effect == "pay"
	not regex.match(`^Invoice [0-9]+`, object.get(input.arguments, "note", ""))
}
