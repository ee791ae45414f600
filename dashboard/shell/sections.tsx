import type { FunctionComponent, VNode } from 'preact'
import type { Role } from '../../sdk/index.ts'
import { KeysPage } from '../access/keys.tsx'
import { SecretsPage } from '../access/secrets.tsx'
import { AuditPage } from '../activity/audit.tsx'
import { EventsPage } from '../activity/events.tsx'
import { useAccount } from '../data/account.ts'
import { FleetPage } from '../fleet/fleet.tsx'
import { HostsPage } from '../hosts/hosts.tsx'
import { ROOT } from '../paths.ts'
import { RunPage } from '../runs/run.tsx'
import { RunsPage } from '../runs/runs.tsx'
import { SandboxPage } from '../sandbox/sandbox.tsx'
import { SimulationPage } from '../simulations/simulation.tsx'
import { SimulationsPage } from '../simulations/simulations.tsx'
import { TemplatePage } from '../templates/template.tsx'
import { TemplatesPage } from '../templates/templates.tsx'
import type { IconName } from '../ui/icons.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty, ForRole } from '../ui/states.tsx'
import { UsagePage } from '../usage/usage.tsx'
import { KeyForm } from './sign-in.tsx'

interface Section {
  /** Its place in the address. */
  name: IconName
  title: string
  needs: Role | 'operator'
  startsGroup?: boolean
  All: FunctionComponent
  One?: FunctionComponent<{ id: string; tab: string | undefined }>
}

export const SECTIONS: Section[] = [
  { name: 'sandboxes', title: 'Sandboxes', needs: 'viewer', All: FleetPage, One: SandboxPage },
  { name: 'runs', title: 'Runs', needs: 'viewer', All: RunsPage, One: RunPage },
  { name: 'simulations', title: 'Simulations', needs: 'developer', All: SimulationsPage, One: SimulationPage },
  { name: 'templates', title: 'Templates', needs: 'viewer', All: TemplatesPage, One: TemplatePage },
  { name: 'usage', title: 'Usage', needs: 'viewer', startsGroup: true, All: UsagePage },
  { name: 'events', title: 'Events', needs: 'viewer', All: EventsPage },
  { name: 'audit', title: 'Audit log', needs: 'admin', All: AuditPage },
  { name: 'keys', title: 'Keys', needs: 'admin', startsGroup: true, All: KeysPage },
  { name: 'secrets', title: 'Secrets', needs: 'viewer', All: SecretsPage },
  { name: 'hosts', title: 'Hosts', needs: 'operator', All: HostsPage },
]

function AskForKey({ title, whose }: { title: string; whose: string }): VNode {
  const { addKey } = useAccount()
  return (
    <Page title={title} about={`This page needs ${whose}. You stay signed in with the key that you have.`}>
      <div class="slim">
        <Card isPadded>
          <KeyForm label={`Enter ${whose}`} onKey={addKey} />
        </Card>
      </div>
    </Page>
  )
}

export function Content({ segments: [name, id, tab] }: { segments: string[] }): VNode {
  const { project, isOperator } = useAccount()
  const section = SECTIONS.find((each) => each.name === name)
  if (!section || (id !== undefined && !section.One)) {
    return (
      <Page title="Not found">
        <Card>
          <Empty title="There is no such page">
            <a href={ROOT}>Go to the start</a>
          </Empty>
        </Card>
      </Page>
    )
  }
  const { title, needs, All, One } = section
  if (needs === 'operator') return isOperator ? <All /> : <AskForKey title={title} whose="the operator's key" />
  if (!project) return <AskForKey title={title} whose="a project's key" />
  return (
    <ForRole role={needs} title={title}>
      {One && id !== undefined ? <One id={id} tab={tab} /> : <All />}
    </ForRole>
  )
}
