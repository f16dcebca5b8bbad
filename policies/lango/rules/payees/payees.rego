# METADATA
# title: Payee lists
# description: Blocks listed payees in either direction. Where an allow list exists, money goes out only to it.
package lango.rules.payees

block contains {"code": "PAYEE_BLOCKED", "message": "The payee is on the block list."} if {
	blocked(input.payment.payee)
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
	blocked(input.escrow.payee)
}

# Or between a payment's two steps.
block contains {"code": "PAYEE_BLOCKED", "message": "The payment's payee is on the block list."} if {
	blocked(input.completes.payee)
}

block contains {"code": "PAYEE_NOT_ALLOWED", "message": "The payment's payee is not on the allow list."} if {
	input.completes.direction == "out"
	data.allowed_payees
	payee := object.get(input.completes, "payee", "")
	not listed(payee, data.allowed_payees)
}

blocked(payee) if listed(payee, data.blocked_payees)

# A phone that was listed without a country code is blocked under any. A code has one to three digits.
blocked(payee) if {
	startswith(payee, "+")
	some code_end in [2, 3, 4]
	data.blocked_aliases[trim_left(substring(payee, code_end, -1), "0")]
}

# Providers take ACC-17 and ACC17 for one account.
blocked(payee) if {
	data.blocked_aliases
	contains(payee, ":")
	kept := [character | some character in split(payee, ""); contains(significant, character)]
	parts := split(concat("", kept), "/")
	subaccount := concat("", array.slice(parts, 1, count(parts)))
	listed(concat("/", [parts[0], subaccount]), data.blocked_aliases)
}

significant := "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz:/"

listed(payee, list) if has(list, payee)

# Listing an account lists all of its subaccounts.
listed(payee, list) if has(list, split(payee, "/")[0])

# Lango loads a list as a set. Indexing finds a member at once, where `in` may scan them all.
has(list, payee) if list[payee]

has(list, payee) if {
	is_array(list)
	payee in list
}
