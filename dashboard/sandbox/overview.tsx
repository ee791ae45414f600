import type { VNode } from 'preact'
import type { Sandbox } from '../../sdk/index.ts'
import { useHasRole } from '../data/account.ts'
import { useQuery } from '../data/use-query.ts'
import { bytes, dollars, duration, mebibytes, NONE, percent } from '../format.ts'
import { Card, Facts, Figures } from '../ui/page.tsx'
import { Loaded } from '../ui/states.tsx'
import { chips, ItemLink, labelChips, Time } from '../ui/values.tsx'
import { SleepChart, useTrace } from './timeline.tsx'

function Counters({ sandbox }: { sandbox: Sandbox }): VNode {
  const query = useQuery(sandbox.id, (signal) => sandbox.usage({ signal }), { everyMs: 5000 })
  return (
    <Loaded query={query}>
      {({ runningMs, standbyMs, activeCpuMs, storedBytes, costMicroUsd, comparedMicroUsd }) => (
        <Figures
          figures={[
            { label: 'Awake', tone: 'good', value: duration(runningMs), note: `${duration(activeCpuMs)} of CPU` },
            {
              label: 'Asleep',
              tone: 'frozen',
              value: duration(standbyMs),
              note: `${standbyMs > 0 ? percent(standbyMs / (standbyMs + runningMs)) : NONE} of its time`,
            },
            { label: 'Stored', value: bytes(storedBytes), note: 'at present' },
            {
              label: 'Cost',
              value: dollars(costMicroUsd.total),
              note: `${dollars(comparedMicroUsd.alwaysOn)} always on`,
            },
          ]}
        />
      )}
    </Loaded>
  )
}

function RecentSleep({ sandbox }: { sandbox: Sandbox }): VNode {
  return <SleepChart trace={useTrace(sandbox)} />
}

export function Overview({ sandbox }: { sandbox: Sandbox }): VNode {
  const { info } = sandbox
  const { lastWake } = info
  return (
    <>
      <Counters sandbox={sandbox} />
      {useHasRole('developer') && <RecentSleep sandbox={sandbox} />}
      <div class="columns">
        <Card title="Now">
          <Facts
            facts={{
              Id: <code>{info.id}</code>,
              State: info.stateReason ? `${info.state} (${info.stateReason})` : info.state,
              'Awake because': chips(info.awakeBecause),
              'Last wake': lastWake && (
                <>
                  {duration(lastWake.ms)} from {lastWake.from}, <Time at={lastWake.at} />
                </>
              ),
              Host:
                info.host &&
                `${info.host} (${info.accelerator === 'tcg' ? 'emulated' : 'KVM'}), in the region ${info.region}`,
              Generation: info.generation,
              'Last upload': info.durableAt && <Time at={info.durableAt} />,
              Created: <Time at={info.createdAt} />,
              'Forked from': info.forkedFrom && <ItemLink section="sandboxes" id={info.forkedFrom} />,
            }}
          />
        </Card>
        <Card title="Settings">
          <Facts
            facts={{
              Disk: mebibytes(info.diskMiB),
              'Spend cap':
                info.monthlySpendCapUsd === null ? null : `${dollars(info.monthlySpendCapUsd * 1e6)} a month`,
              'Sleeps after': `${duration(info.idleSeconds * 1000)} idle`,
              'Pauses after': info.maxRunSeconds && `${duration(info.maxRunSeconds * 1000)} awake`,
              Labels: labelChips(info.labels),
              Variables: chips(info.env),
              Secrets: chips(Object.entries(info.secrets).map(([variable, name]) => `${variable}=${name}`)),
              Services: chips(info.services.map(({ name, port }) => (port ? `${name}:${port}` : name))),
              Mounts: chips(info.mounts.map(({ path }) => path)),
            }}
          />
        </Card>
      </div>
    </>
  )
}
