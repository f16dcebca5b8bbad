# Invalid: did you mean `startswith`
package lango.rules.unknown_function

block contains {"code": "FOREIGN", "message": "Foreign."} if starts_with(input.payment.payee, "+1")
