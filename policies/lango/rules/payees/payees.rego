# METADATA
# title: Payee lists
# description: Blocks listed payees in either direction. Where an allow list exists, money goes out only to it.
package lango.rules.payees

block contains {"code": "PAYEE_BLOCKED", "message": "The payee is on the block list."} if {
	input.payment
	listed(data.blocked_payees)
}

block contains {"code": "PAYEE_NOT_ALLOWED", "message": "The payee is not on the allow list."} if {
	input.payment.direction == "out"
	allowed := data.allowed_payees
	not listed(allowed)
}

listed(list) if input.payment.payee in list

# Listing an account lists all of its subaccounts.
listed(list) if split(input.payment.payee, "/")[0] in list
