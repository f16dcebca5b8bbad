package lango.rules.banned_words

words := {"casino", "loan"}

block contains {"code": "WORD", "message": word} if {
	some word in words & {part | some part in regex.split(`\W+`, lower(input.arguments.note))}
}
