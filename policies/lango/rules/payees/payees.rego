# METADATA
# title: Payee lists
# description: Blocks listed payees in either direction. Where an allow list exists, money goes out only to it.
package lango.rules.payees

block contains {"code": "PAYEE_BLOCKED", "message": "The payee is on the block list."} if {
	listed(input.payment.payee, data.blocked_payees)
}

block contains {"code": "PAYEE_NOT_ALLOWED", "message": "The payee is not on the allow list."} if {
	input.payment.direction == "out"
	data.allowed_payees
	payee := object.get(input.payment, "payee", "")
	not listed(payee, data.allowed_payees)
}

# A payee can be listed after its escrow was opened.
block contains {"code": "PAYEE_BLOCKED", "message": "The escrow's payee is on the block list."} if {
	input.escrow.step == "capture"
	listed(input.escrow.payee, data.blocked_payees)
}

listed(payee, list) if has(list, payee)

# Listing an account lists all of its subaccounts.
listed(payee, list) if has(list, split(payee, "/")[0])

# Lango loads a list as a set. Indexing finds a member at once, where `in` may scan them all.
has(list, payee) if list[payee]

has(list, payee) if {
	is_array(list)
	payee in list
}
