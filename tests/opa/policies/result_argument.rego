package lango.rules.result_argument

block contains {"code": "LONG", "message": "Long."} if {
	count(input.arguments.note, length)
	length > 20
}
