# Invalid: depends on itself
package lango.rules.recursion

large if not small

small if not large

block contains {"code": "LARGE", "message": "Large."} if large
