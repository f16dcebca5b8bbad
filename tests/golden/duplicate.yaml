name: The same payment under a new key goes to a person
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "0712 345 678", idempotency_key: invoice-2}
    expect: {decision: escalate, state: held, codes: [POSSIBLE_DUPLICATE], executions: 0}
