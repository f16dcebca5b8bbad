# Refused: cannot call rand.intn
package lango.rules.random_by_with

draw(_, _) := 0

lucky if draw("seed", 10) > 0

waive_approval contains {"code": "LUCKY", "message": "Lucky."} if lucky with draw as rand.intn
