name: lango_pay finds a rail for naira
profile: en-NG
steps:
  - mandate: {total: "9,000 NGN"}
  - call: lango_pay
    arguments: {amount: 2500, currency: NGN, payee: "0803 123 4567", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
