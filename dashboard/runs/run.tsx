import type { VNode } from 'preact'
import type { Run, TraceEvent } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { download } from '../data/download.ts'
import { readTail } from '../data/tail.ts'
import { useQuery } from '../data/use-query.ts'
import { count, dollars, duration, plainText, plural, score, textOf } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { DialogButton } from '../ui/dialog.tsx'
import { Card, Figures, Page, Tabs } from '../ui/page.tsx'
import { Empty, ForRole, Loaded, LoadedPage, Notice } from '../ui/states.tsx'
import { Badge, ItemLink, labelChips, Listing, Time } from '../ui/values.tsx'
import { Changes, Output } from './result.tsx'
import { Waterfall } from './waterfall.tsx'

const TABS = ['trace', 'logs', 'output', 'changes'] as const
const MAX_EVENTS = { trace: 10_000, logs: 2000 }

function Log({ events }: { events: TraceEvent[] }): VNode {
  if (events.length === 0) return <Empty title="It has printed nothing" />
  const texts = events.map(({ type, text }) => (type === 'log.gap' ? '\n[output was left out here]\n' : textOf(text)))
  return <Listing label="Logs" text={texts.join('')} />
}

function Stream({ run, name }: { run: Run; name: 'trace' | 'logs' }): VNode {
  const { runs } = useAccount().catnap
  const query = useQuery<{ events: TraceEvent[]; isWhole: boolean }>(
    `${run.id} ${name}`,
    async (signal, known) => ({
      isWhole: run.endedAt !== null,
      events: await readTail((after) => runs[name](run.id, { after, signal }), known?.events ?? [], MAX_EVENTS[name]),
    }),
    { everyMs: ({ isWhole }) => (isWhole ? null : 1500) },
  )
  return (
    <Card>
      <Loaded query={query}>
        {({ events }) => (
          <>
            {events.length === MAX_EVENTS[name] && (
              <Notice tone="warn">These are its last {count(events.length)} events. Its export has them all.</Notice>
            )}
            {name === 'trace' ? <Waterfall events={events} /> : <Log events={events} />}
          </>
        )}
      </Loaded>
    </Card>
  )
}

function Detail({ run, tab, onChange }: { run: Run; tab: (typeof TABS)[number]; onChange: () => void }): VNode {
  const { runs } = useAccount().catnap
  const { id, state, stateReason, findings, usage } = run
  const about = (
    <>
      Created <Time at={run.createdAt} />
      {run.simulationId && (
        <>
          , in the simulation <ItemLink section="simulations" id={run.simulationId} />
        </>
      )}
      {run.sandboxId && run.sandboxName && !run.sandboxName.startsWith('run-') && (
        <>
          , in the sandbox <ItemLink section="sandboxes" id={run.sandboxId} name={run.sandboxName} />
        </>
      )}
      . {labelChips(run.labels)}
    </>
  )
  const actions = run.endedAt ? (
    <Button onPress={async () => download(`${id}.json`, await runs.export(id))}>Export</Button>
  ) : (
    <DialogButton
      kind="danger"
      text="Cancel the run"
      title="Cancel this run?"
      onSubmit={() => runs.cancel(id).then(onChange)}
    >
      <p>Its command is killed. Its trace, changes and artifacts are kept.</p>
    </DialogButton>
  )
  return (
    <Page parent="Runs" title={id} badge={<Badge state={state} />} about={about} actions={actions}>
      {stateReason && <Notice tone={state === 'failed' ? 'bad' : 'warn'}>{plainText(stateReason)}</Notice>}
      {run.warnings.map((warning) => (
        <Notice tone="warn">{plainText(warning)}</Notice>
      ))}
      <Figures
        figures={[
          {
            label: 'Took',
            value: duration(run.durationMs),
            note: run.exitCode === null ? 'no exit code' : `exit code ${run.exitCode}`,
          },
          { label: 'Steps', value: count(run.steps), note: plural(run.requests, 'request') },
          { label: 'Score', value: score(run.score), note: plural(findings.length, 'finding') },
          {
            label: 'Cost',
            value: dollars(usage?.costMicroUsd.total ?? null),
            note: usage ? `${duration(usage.activeCpuMs)} of CPU` : 'known at its end',
          },
        ]}
      />
      <Tabs base={['runs', id]} names={TABS} current={tab} />
      {tab === 'output' ? (
        <Output run={run} />
      ) : tab === 'changes' ? (
        <Changes run={run} />
      ) : (
        <Stream run={run} name={tab} />
      )}
    </Page>
  )
}

function LoadedRun({ id, tab }: { id: string; tab: string | undefined }): VNode {
  const { runs } = useAccount().catnap
  const query = useQuery(id, (signal) => runs.get(id, { signal }), {
    everyMs: ({ endedAt }) => (endedAt ? null : 1500),
  })
  return (
    <LoadedPage parent="Runs" id={id} query={query}>
      {(run) => <Detail run={run} tab={TABS.find((each) => each === tab) ?? 'trace'} onChange={query.reload} />}
    </LoadedPage>
  )
}

export function RunPage({ id, tab }: { id: string; tab: string | undefined }): VNode {
  return (
    <ForRole role="developer" title={id}>
      <LoadedRun id={id} tab={tab} />
    </ForRole>
  )
}
