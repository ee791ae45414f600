name: reviewer
verify: github
secret: { $env: WEBHOOK_SECRET }
filter:
  events: [pull_request]
  actions: [opened, reopened, synchronize, ready_for_review]
  match: { /pull_request/draft: false }
bind:
  name: pr-{/repository/id}-{/number}
  url: /repository/clone_url
  ref: refs/pull/{/number}/head
cancelOlder: true

run:
  # Isolated, so that no module of the pull request is imported.
  cmd: [python3, -I, /opt/reviewer.py]
  files:
    /opt/reviewer.py: { $file: reviewer.py }
  env:
    MODEL: { $env: MODEL }
    MODEL_URL: { $env: MODEL_URL }
  sandbox:
    memoryMiB: 256
    diskMiB: 1024
    deleteAfterIdleSeconds: 2592000
    source: { git: { secret: github } }
    secrets: { GITHUB_TOKEN: github, MODEL_KEY: model }
    network:
      default: deny
      rules:
        - { host: { $env: MODEL_HOST }, action: allow }
        - { host: github.com, methods: [GET], path: '*/info/refs', action: allow }
        - { host: github.com, methods: [POST], path: '*/git-upload-pack', action: allow }
        - { host: api.github.com, methods: [POST], path: /repos/*/comments, action: allow }
  guardrails:
    maxSeconds: 600
    maxRequests: 50
    maxRepeats: 5
    outputSchema:
      type: object
      required: [verdict, comments]
      properties:
        verdict: { enum: [approve, request_changes] }
        comments: { type: array, items: { type: string } }
