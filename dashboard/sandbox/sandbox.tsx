import type { VNode } from 'preact'
import { useRef, useState } from 'preact/hooks'
import type { Approval, Sandbox } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useQuery } from '../data/use-query.ts'
import { size } from '../format.ts'
import { Page, Tabs } from '../ui/page.tsx'
import { ForRole, LoadedPage, Notice } from '../ui/states.tsx'
import { SandboxBadge, Time } from '../ui/values.tsx'
import { Actions } from './actions.tsx'
import { Checkpoints } from './checkpoints.tsx'
import { Files } from './files.tsx'
import { HeldConnections } from './held.tsx'
import { Network } from './network.tsx'
import { Overview } from './overview.tsx'
import { Previews } from './previews.tsx'
import { TOKEN_SECONDS } from './shell.ts'
import { Terminal } from './terminal.tsx'
import { Timeline } from './timeline.tsx'

const TABS = ['overview', 'terminal', 'files', 'previews', 'network', 'checkpoints', 'timeline'] as const

/** Follows a session, which wakes nothing. Gives what `ask` rules are holding. */
function useSession(sandbox: Sandbox, onState: () => void): Approval[] {
  const canJoin = useHasRole('developer')
  const [approvals, onApprovals] = useState<Approval[]>([])
  const options = { access: 'read', name: 'dashboard', ttlSeconds: TOKEN_SECONDS, onState, onApprovals } as const
  // Tried until it connects. Meanwhile the state still comes, by polling, which also reports what is wrong.
  useQuery(sandbox.id, async (signal) => canJoin && sandbox.session({ ...options, signal }), { everyMs: () => null })
  return approvals
}

function Detail({ sandbox, tab, reload }: { sandbox: Sandbox; tab: (typeof TABS)[number]; reload: () => void }): VNode {
  const { id, info } = sandbox
  const canChange = useHasRole('developer')
  const approvals = useSession(sandbox, reload)
  // A shell stays connected while another tab is shown.
  const hasTerminal = useRef(false)
  hasTerminal.current ||= tab === 'terminal' && canChange
  const views = {
    overview: <Overview sandbox={sandbox} />,
    terminal: <ForRole role="developer">{null}</ForRole>,
    files: (
      <ForRole role="developer">
        <Files sandbox={sandbox} />
      </ForRole>
    ),
    previews: <Previews sandbox={sandbox} />,
    network: <Network sandbox={sandbox} onChange={reload} />,
    checkpoints: <Checkpoints sandbox={sandbox} onChange={reload} />,
    timeline: (
      <ForRole role="developer">
        <Timeline sandbox={sandbox} />
      </ForRole>
    ),
  }
  return (
    <Page
      parent="Sandboxes"
      title={info.name ?? id}
      badge={
        <span role="status" aria-label="State">
          <SandboxBadge {...info} />
        </span>
      }
      about={`${info.template} · ${size(info)}`}
      actions={canChange && <Actions sandbox={sandbox} onChange={reload} />}
    >
      {info.recovery && (
        <Notice tone={info.state === 'lost' ? 'bad' : 'warn'}>
          It {info.state === 'lost' ? 'was lost' : 'was recovered'} <Time at={info.recovery.at} />:{' '}
          {info.recovery.reason}
        </Notice>
      )}
      <HeldConnections held={approvals.map((approval) => ({ sandbox, approval }))} />
      <Tabs base={['sandboxes', id]} names={TABS} current={tab} />
      {views[tab]}
      {hasTerminal.current && <Terminal sandbox={sandbox} isShown={tab === 'terminal'} />}
    </Page>
  )
}

export function SandboxPage({ id, tab }: { id: string; tab: string | undefined }): VNode {
  const { catnap } = useAccount()
  const query = useQuery(id, (signal) => catnap.sandboxes.get(id, { signal }), { everyMs: 5000 })
  const shown = TABS.find((each) => each === tab) ?? 'overview'
  return (
    <LoadedPage parent="Sandboxes" id={id} query={query}>
      {(sandbox) => <Detail key={sandbox.id} sandbox={sandbox} tab={shown} reload={query.reload} />}
    </LoadedPage>
  )
}
