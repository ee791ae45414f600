import type { VNode } from 'preact'
import type { Trial } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { download } from '../data/download.ts'
import { useQuery } from '../data/use-query.ts'
import { count } from '../format.ts'
import { pathTo } from '../paths.ts'
import { Button } from '../ui/button.tsx'
import { DialogButton } from '../ui/dialog.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty, LoadedPage, Notice } from '../ui/states.tsx'
import { Table } from '../ui/table.tsx'
import { Meter, toneOf } from '../ui/values.tsx'
import { Comparison } from './comparison.tsx'
import { SimulationBadge } from './simulations.tsx'

const MARKS: Record<string, string> = { succeeded: '✓', failed: '✕', blocked: '!' }

function Trials({ trials, variants }: { trials: Trial[]; variants: string[] }): VNode {
  const marksOf = (some: Trial[]): VNode => (
    <span class="chips">
      {some.map(({ runId, repeat, state }) => (
        <a
          class={`trial ${toneOf(state)}`}
          href={pathTo('runs', runId)}
          title={state}
          aria-label={`Repeat ${repeat}: ${state}`}
        >
          {MARKS[state] ?? '–'}
        </a>
      ))}
    </span>
  )
  return (
    <Card title="Runs by case" about="Each mark opens a run's trace.">
      <Table
        items={[...Map.groupBy(trials, (trial) => trial.case)]}
        keyOf={([name]) => name}
        empty={<Empty title="No run has ended yet" />}
        columns={[
          { title: 'Case', kind: 'text', cell: ([name]) => name },
          ...variants.map((title) => ({
            title,
            kind: 'text' as const,
            cell: ([, ofCase]: [string, Trial[]]) => marksOf(ofCase.filter(({ variant }) => variant === title)),
          })),
        ]}
      />
    </Card>
  )
}

export function SimulationPage({ id }: { id: string }): VNode {
  const { simulations } = useAccount().catnap
  const query = useQuery(id, (signal) => simulations.export(id, { signal }), {
    everyMs: ({ endedAt }) => (endedAt ? null : 3000),
  })
  const cancel = (
    <DialogButton
      kind="danger"
      text="Cancel the simulation"
      title="Cancel this simulation?"
      onSubmit={() => simulations.cancel(id).then(query.reload)}
    >
      <p>Its runs that are under way are cancelled too.</p>
    </DialogButton>
  )
  return (
    <LoadedPage parent="Simulations" id={id} query={query}>
      {({ name, state, stateReason, ended, total, endedAt, report: { variants }, trials }) => (
        <Page
          parent="Simulations"
          title={name ?? id}
          badge={<SimulationBadge state={state} />}
          about={`${count(ended)} of ${count(total)} runs have ended. Figures are means, and ranges are 95% intervals.`}
          actions={
            <>
              <Button onPress={async () => download(`${id}.csv`, await simulations.exportCsv(id))}>Download CSV</Button>
              {!endedAt && cancel}
            </>
          }
        >
          {!endedAt && <Meter label="Runs that have ended" share={ended / total} />}
          {stateReason && <Notice tone={state === 'failed' ? 'bad' : 'warn'}>{stateReason}</Notice>}
          <Comparison variants={variants} />
          <Trials trials={trials} variants={variants.map((variant) => variant.name)} />
        </Page>
      )}
    </LoadedPage>
  )
}
