name: A timeout is unknown, and is never sent again
steps:
  - mandate: {total: "9,000 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: timeout}
    expect: {decision: allow, state: unknown, codes: [OUTCOME_UNKNOWN], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1, simulate: timeout}
    expect: {decision: allow, state: unknown, codes: [OUTCOME_UNKNOWN], executions: 0, replayed: true}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: escalate, state: held, codes: [POSSIBLE_DUPLICATE], executions: 0}
