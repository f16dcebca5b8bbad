# Invalid: takes 2
package lango.rules.wrong_arguments

block contains {"code": "FOREIGN", "message": "Foreign."} if startswith(input.payment.payee)
