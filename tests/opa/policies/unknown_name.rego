# Invalid: is_larg
package lango.rules.unknown_name

is_large if input.payment.amount_minor > 5

block contains {"code": "LARGE", "message": "Large."} if is_larg

escalate contains {"code": "LARGE", "message": "Large."} if is_large
