package lango.rules.deny_messages

deny contains message if {
	not input.arguments.note
	message := "A note is required."
}

deny contains sprintf("%s is too much.", [format_int(input.payment.amount_minor / 100, 10)]) if {
	input.payment.amount_minor > 5000000
}

block contains {"code": "DENIED", "message": message} if some message in deny
