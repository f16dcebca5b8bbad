name: A mandate covers only what is within its cap
steps:
  - mandate: {total: "9,000 KES", per_call: "500 KES"}
  - call: sandbox_pay
    arguments: {amount: 500, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: allow, state: succeeded, codes: [], executions: 1}
  - call: sandbox_pay
    arguments: {amount: 500.01, currency: KES, payee: "+254712345678", idempotency_key: invoice-2}
    expect: {decision: escalate, state: held, codes: [APPROVAL_REQUIRED], executions: 0}
