import type { VNode } from 'preact'
import type { Approval, Sandbox } from '../../sdk/index.ts'
import { plainText } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { ItemLink, Time } from '../ui/values.tsx'

const REMEMBER_SECONDS = 600

export interface Held {
  sandbox: Sandbox
  approval: Approval
}

interface HeldProps {
  held: Held[]
  namesSandbox?: boolean
  onAnswered?: () => void
}

export function HeldConnections({ held, namesSandbox, onAnswered }: HeldProps): VNode | null {
  if (held.length === 0) return null
  return (
    <section class="card held warn" aria-label="Held connections" aria-live="polite">
      <h2>Waiting for your answer</h2>
      {held.map(
        ({
          sandbox: { network, id: sandboxId, info },
          approval: { id, host, port, method, path, rule, expiresAt },
        }) => (
          <div class="held-item" key={id}>
            <div>
              <code>{plainText(`${method ?? ''} ${host}:${port}${path ?? ''}`.trim())}</code>
              <p class="muted">
                {namesSandbox && (
                  <>
                    From <ItemLink section="sandboxes" id={sandboxId} name={info.name} />.{' '}
                  </>
                )}
                Held by {rule}, and refused <Time at={expiresAt} /> unless approved.
              </p>
            </div>
            <div class="actions">
              <Button kind="danger" onPress={() => network.deny(id).finally(onAnswered)}>
                Deny
              </Button>
              <Button onPress={() => network.approve(id, { rememberSeconds: REMEMBER_SECONDS }).finally(onAnswered)}>
                Trust for 10 min
              </Button>
              <Button kind="primary" onPress={() => network.approve(id).finally(onAnswered)}>
                Approve
              </Button>
            </div>
          </div>
        ),
      )}
    </section>
  )
}
