# Stricter
package lango.rules.negated_block

block contains {"code": "COUNTRY", "message": "Country."} if not input.arguments.country in {"KE", "UG"}
