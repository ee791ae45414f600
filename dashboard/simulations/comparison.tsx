import type { ComponentChildren, VNode } from 'preact'
import type { VariantReport } from '../../sdk/index.ts'
import { count, dollars, duration, NONE, percent, plainText, plural, score } from '../format.ts'
import { Card } from '../ui/page.tsx'
import { Badge, chips, ItemLink } from '../ui/values.tsx'

type Range = [low: number, high: number]

interface EstimateProps {
  value: number | null
  interval: Range | null
  scale: Range
  format: (value: number) => string
}

/** A dot on its 95% interval, on a scale that all variants share. */
function Estimate({ value, interval, scale: [least, most], format }: EstimateProps): VNode {
  if (value === null)
    return (
      <>
        <strong class="large">{NONE}</strong>
        <div class="estimate" />
      </>
    )
  const place = (at: number): number => (100 * (Math.min(most, Math.max(least, at)) - least)) / (most - least)
  const [low, high] = interval ?? [value, value]
  return (
    <>
      <strong class="large">{format(value)}</strong>{' '}
      {interval && <span class="muted">{`${format(low)} to ${format(high)}`}</span>}
      <div class="estimate" aria-hidden="true">
        <i style={{ left: `${place(low)}%`, width: `${place(high) - place(low)}%` }} />
        <b style={{ left: `${place(value)}%` }} />
      </div>
    </>
  )
}

type Mean = (variant: VariantReport) => number | null

const MEANS: [title: string, Mean, format: (value: number | null) => string][] = [
  ['Steps', ({ steps }) => steps, count],
  ['Requests', ({ requests }) => requests, count],
  ['Took', ({ durationMs }) => durationMs, duration],
  ['CPU', ({ activeCpuMs }) => activeCpuMs, duration],
  ['Cost', ({ costMicroUsd }) => costMicroUsd, dollars],
  ['Per success', ({ costPerSuccessMicroUsd }) => costPerSuccessMicroUsd, dollars],
]

function changeOf(value: number | null, baseline: number | null): string {
  if (value === null || !baseline || value === baseline) return ''
  return `${value > baseline ? '+' : '−'}${percent(Math.abs(value / baseline - 1))}`
}

function Verdict({
  variant: { regressions, unsafe, runs },
  isFirst,
}: {
  variant: VariantReport
  isFirst: boolean
}): VNode {
  return (
    <span class="chips">
      {isFirst && <Badge state="baseline" />}
      {regressions.length > 0 && <Badge state="regressed" />}
      {!isFirst && runs > 0 && regressions.length === 0 && <Badge state="succeeded" text="no regression" />}
      {unsafe && <Badge state="unsafe" />}
    </span>
  )
}

function FirstDifference({ firstDifference: at }: VariantReport): VNode | null {
  if (!at) return null
  const shown = (step: typeof at.step): ComponentChildren =>
    step ? <code>{plainText(step.shape)}</code> : 'nothing more'
  return (
    <>
      After {plural(at.commonSteps, 'common step')} of case {at.case},{' '}
      <ItemLink section="runs" id={at.runId} name="its run" /> has {shown(at.step)}, and{' '}
      <ItemLink section="runs" id={at.otherRunId} name="the baseline's" /> has {shown(at.otherStep)}.
    </>
  )
}

export function Comparison({ variants }: { variants: VariantReport[] }): VNode {
  const scores = variants.flatMap((variant) => variant.score ?? [])
  const scoreScale: Range = [Math.min(0, ...scores), Math.max(1, ...scores)]
  const [first] = variants
  const rowsOf = (variant: VariantReport): [string, ComponentChildren][] => [
    [
      'Success',
      <Estimate value={variant.successRate} interval={variant.successInterval} scale={[0, 1]} format={percent} />,
    ],
    ['Score', <Estimate value={variant.score} interval={variant.scoreInterval} scale={scoreScale} format={score} />],
    [
      'Runs',
      `${variant.succeeded} of ${variant.runs} succeeded${variant.errors > 0 ? `; ${variant.errors} not carried out` : ''}`,
    ],
    ...MEANS.map(([title, mean, format]): [string, ComponentChildren] => [
      title,
      <>
        {format(mean(variant))} <span class="muted">{first && changeOf(mean(variant), mean(first))}</span>
      </>,
    ]),
    ['Tripped', chips(Object.entries(variant.findings).map(([name, runs]) => `${name} × ${runs}`)) ?? NONE],
  ]
  return (
    <div class="variants">
      {variants.map((variant) => (
        <Card title={variant.name} actions={<Verdict variant={variant} isFirst={variant === first} />}>
          <dl class="facts">
            {rowsOf(variant).map(([title, value]) => (
              <div>
                <dt>{title}</dt>
                <dd>{value}</dd>
              </div>
            ))}
          </dl>
          {(variant.regressions.length > 0 || variant.firstDifference) && (
            <div class="stack padded remarks">
              {variant.regressions.map((regression) => (
                <p class="finding">{regression}</p>
              ))}
              <p>
                <FirstDifference {...variant} />
              </p>
            </div>
          )}
        </Card>
      ))}
    </div>
  )
}
