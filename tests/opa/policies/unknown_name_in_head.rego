# Invalid: reason
package lango.rules.unknown_name_in_head

block contains {"code": "LARGE", "message": reason} if input.payment.amount_minor > 5
