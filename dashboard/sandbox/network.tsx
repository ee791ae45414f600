import type { VNode } from 'preact'
import type { NetworkRule, Sandbox, TraceEvent } from '../../sdk/index.ts'
import { useHasRole } from '../data/account.ts'
import { clockTime, plainText, textOf } from '../format.ts'
import { DialogButton } from '../ui/dialog.tsx'
import { Card } from '../ui/page.tsx'
import { Empty, Loaded } from '../ui/states.tsx'
import { Table } from '../ui/table.tsx'
import { Badge, pairs } from '../ui/values.tsx'
import { allowanceFor, hasRule } from './allowance.ts'
import { MAX_ROWS, useTrace } from './timeline.tsx'

interface NetworkProps {
  sandbox: Sandbox
  onChange: () => void
}

const ACTION_STATES: Record<string, string> = { allow: 'allowed', deny: 'denied' }

function targetOf({ method, host, port, path }: TraceEvent): string {
  return plainText(`${textOf(method)} ${textOf(host)}:${textOf(port)}${textOf(path)}`.trim())
}

function Allow({ sandbox, onChange, rule }: NetworkProps & { rule: NetworkRule }): VNode {
  const target = `${rule.host ?? rule.cidr} on port ${rule.ports?.join()}`
  const allow = async (): Promise<void> => {
    const policy = await sandbox.network.get()
    if (!hasRule(policy.rules, rule)) await sandbox.network.set({ ...policy, rules: [...policy.rules, rule] })
    onChange()
  }
  if (hasRule(sandbox.info.network.rules, rule)) return <Badge state="allowed" text="now allowed" />
  return (
    <DialogButton isSmall text="Allow" label={`Allow ${target}`} title={`Allow ${target}?`} onSubmit={allow}>
      <p>This adds a rule to the end of this sandbox's policy. An allowed host is a way out for its data.</p>
    </DialogButton>
  )
}

function Denied(props: NetworkProps): VNode {
  return (
    <Card title="Denied connections" about={`Newest first, up to ${MAX_ROWS}.`}>
      <Loaded query={useTrace(props.sandbox)}>
        {(events) => (
          <Table
            items={events
              .filter(({ type }) => type === 'egress.denied')
              .slice(-MAX_ROWS)
              .toReversed()}
            keyOf={({ seq }) => seq}
            empty={<Empty title="Nothing has been denied" />}
            columns={[
              { title: 'To', kind: 'text', cell: (event) => <code>{targetOf(event)}</code> },
              { title: 'Why', kind: 'text', cell: ({ reason, rule }) => plainText(textOf(reason ?? rule)) },
              { title: 'Time', kind: 'number', cell: ({ at }) => clockTime(at) },
              {
                title: 'Actions',
                kind: 'actions',
                cell: (event) => {
                  const rule = allowanceFor(event)
                  return rule && <Allow {...props} rule={rule} />
                },
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  )
}

export function Network(props: NetworkProps): VNode {
  const { rules, default: otherwise } = props.sandbox.info.network
  return (
    <>
      {useHasRole('developer') && <Denied {...props} />}
      <Card
        title="Policy"
        about={`The first rule that fits decides. Anything else is ${otherwise === 'allow' ? 'allowed' : 'denied'}.`}
      >
        <Table
          items={rules.map((rule, index) => ({ ...rule, name: rule.name ?? `rules[${index}]`, index }))}
          keyOf={({ index }) => index}
          empty={<Empty title="No rules" />}
          columns={[
            { title: 'Rule', cell: ({ name }) => name },
            { title: 'Action', cell: ({ action }) => <Badge state={ACTION_STATES[action] ?? action} text={action} /> },
            { title: 'For', cell: ({ host, cidr, preset }) => <code>{host ?? cidr ?? `preset ${preset}`}</code> },
            {
              title: 'Only',
              kind: 'text',
              cell: ({ ports, methods, path }) => pairs({ ports: ports?.join(', '), methods, path }),
            },
          ]}
        />
      </Card>
    </>
  )
}
