package lango.rules.foreign_payee

block contains {"code": "FOREIGN_PAYEE", "message": "Only Kenyan phones may be paid."} if {
	input.payment.direction == "out"
	not startswith(input.payment.payee, "+254")
}
