# Blocks: must be text
package lango.rules.wrong_type

block contains {"code": "COUNTRY", "message": "Country."} if lower(input.arguments.country) == "ru"
