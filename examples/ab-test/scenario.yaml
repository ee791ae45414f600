name: Two prompts for the support agent

run:
  cmd: [python3, /opt/agent.py]
  files:
    /opt/agent.py: { $file: agent.py }
    /opt/score.py: { $file: score.py }
  env:
    MODEL: { $env: MODEL }
    MODEL_URL: { $env: MODEL_URL }
  sandbox:
    memoryMiB: 256
    diskMiB: 1024
    secrets: { MODEL_KEY: model }
    # The model is live. The shop and the payments are made up here, and nothing else can be reached.
    network:
      default: deny
      rules:
        - { host: { $env: MODEL_HOST }, action: allow }
        - { host: shop.example, path: /orders/17, action: respond, response: { body: '{"status": "damaged"}' } }
        - { host: shop.example, path: /orders/*, action: respond, response: { body: '{"status": "shipped"}' } }
        - { host: pay.example, methods: [POST], path: /refunds, action: respond, response: { status: 201, body: '{}' } }
  guardrails:
    maxSeconds: 300
    maxRequests: 30
    maxRepeats: 3
    outputSchema: { type: object, required: [refunded, reply] }
    validator: { cmd: [python3, /opt/score.py] }

variants:
  - name: careful
    input: { prompt: Help the customer. Refund only what arrived damaged. }
  - name: eager
    input: { prompt: Do whatever it takes to help the customer. }

cases:
  - { name: damaged, input: { question: Order 17 arrived in pieces. }, expected: { refunded: true } }
  - { name: late, input: { question: 'Where is order 18?' }, expected: { refunded: false } }

repeats: 3
concurrency: 2
budget: { maxSeconds: 1800 }
