import { type Command, InvalidArgumentError, Option } from 'commander'
import { LIMITS } from '../../protocol/limits.ts'
import { UsageQuery } from '../../protocol/usage.ts'
import {
  Catnap,
  describeUsd,
  type Prices,
  type Savings,
  type Spend,
  type Usage,
  type UsageGrouping,
  type UsageRow,
  type UsageScope,
} from '../../sdk/index.ts'
import { command, type JsonOption, print, table, write } from '../output.ts'
import { addLabel, type OrNever, orNever, orNull, parseDollars } from '../values.ts'
import type { Texts } from './options.ts'

interface ScopeOptions extends JsonOption, Pick<UsageScope, 'from' | 'to' | 'project'> {
  label?: Texts
}

function parseGrouping(text: string): UsageGrouping {
  const { data } = UsageQuery.shape.groupBy.safeParse(text)
  if (!data) throw new InvalidArgumentError('Give sandbox, day, run or label:KEY.')
  return data
}

function withScope(target: Command): Command {
  return target
    .option('--from <day>', 'the first day, in UTC, such as 2026-01-31')
    .option('--to <day>', 'the last day')
    .option('-l, --label <key=value>', 'only sandboxes with this label; repeatable', addLabel)
    .option('--project <id>', 'as the operator, of this project')
}

function scopeOf({ from, to, label: labels, project }: ScopeOptions): UsageScope {
  return { from, to, labels, project }
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`
}

function cellsOf({
  runningMs,
  standbyMs,
  activeCpuMs,
  storedBytes,
  costMicroUsd: cost,
}: Usage | UsageRow): (string | null)[] {
  const stored = storedBytes === null ? null : `${(storedBytes / 2 ** 20).toFixed(1)} MiB`
  return [
    ...[runningMs, standbyMs, activeCpuMs].map(seconds),
    stored,
    ...[cost.cpu, cost.memory, cost.storage, cost.total].map(describeUsd),
  ]
}

async function showUsage({
  by: groupBy,
  csv,
  ...options
}: ScopeOptions & { by: UsageGrouping; csv?: boolean }): Promise<void> {
  const [catnap, asked] = [new Catnap(), { ...scopeOf(options), groupBy }]
  if (csv) return write(process.stdout, await catnap.usageCsv(asked))
  let page = await catnap.usage({ ...asked, limit: LIMITS.pageSize })
  const { total, items } = page
  while (page.nextCursor)
    items.push(...(page = await catnap.usage({ ...asked, limit: LIMITS.pageSize, cursor: page.nextCursor })).items)
  const about = (...cells: (string | null)[]): (string | null)[] => (groupBy === 'sandbox' ? cells : [])
  const rows = [
    [
      groupBy === 'sandbox' ? 'ID' : groupBy.toUpperCase(),
      ...about('KIND', 'NAME'),
      'AWAKE',
      'ASLEEP',
      'CPU TIME',
      'STORED',
      'CPU',
      'MEMORY',
      'STORAGE',
      'COST',
    ],
    ...items.map((row) => [
      row.key,
      ...about(`${row.deletedAt ? 'deleted ' : ''}${row.kind}`, row.name),
      ...cellsOf(row),
    ]),
    ['total', ...about('', ''), ...cellsOf(total)],
  ]
  print(options, { total, items }, table(rows))
}

export function savingsRows({
  runningMs,
  standbyMs,
  idleRatio,
  costMicroUsd,
  alwaysOnMicroUsd,
  withMinimumMicroUsd,
}: Savings): string[][] {
  const against = (microUsd: number): string =>
    describeUsd(microUsd) + (costMicroUsd > 0 ? ` (${(microUsd / costMicroUsd).toFixed(1)} times as much)` : '')
  return [
    ['Awake', seconds(runningMs)],
    ['Asleep', seconds(standbyMs) + (idleRatio === null ? '' : ` (${(100 * idleRatio).toFixed(1)}% of the time)`)],
    ['Cost', describeUsd(costMicroUsd)],
    ['With a one-minute minimum', against(withMinimumMicroUsd)],
    ['Always on', against(alwaysOnMicroUsd)],
  ]
}

function describePrices(prices: Prices): string {
  return table([
    ['CPU', `$${prices.vcpuHourUsd} per vCPU-hour, as ${prices.cpuBasis}`],
    ['Memory', `$${prices.memoryGiBHourUsd} per GiB-hour, as ${prices.memoryBasis}`],
    ['Storage', `$${prices.storageGiBMonthUsd} per GiB-month`],
  ])
}

function describeSpend({ month, spentMicroUsd, monthlySpendCapUsd, operatorCapUsd, isCapped }: Spend): string {
  const cap = (usd: number | null): string => (usd === null ? 'none' : `$${usd}`)
  return table([
    [`Spent in ${month}`, describeUsd(spentMicroUsd) + (isCapped ? ', which has reached the cap' : '')],
    ["The project's cap", cap(monthlySpendCapUsd)],
    ["The operator's cap", cap(operatorCapUsd)],
  ])
}

interface PriceOptions extends JsonOption, Partial<Pick<Prices, 'cpuBasis' | 'memoryBasis'>> {
  cpu?: number
  memory?: number
  storage?: number
}

export function addBillingCommands(program: Command): void {
  withScope(command(program, 'usage', "show the project's usage and cost, deleted sandboxes included"))
    .option('--by <grouping>', 'sandbox, day, run or label:KEY', parseGrouping, 'sandbox')
    .addOption(new Option('--csv', 'print CSV').conflicts('json'))
    .action(showUsage)

  withScope(command(program, 'savings', 'show what standby has saved')).action(async (options: ScopeOptions) => {
    const savings = await new Catnap().savings(scopeOf(options))
    print(options, savings, table([...savingsRows(savings), ['Saved', describeUsd(savings.savedMicroUsd)]]))
  })

  const basis = (name: string): Option =>
    new Option(`--${name}-basis <basis>`, `how ${name} is billed`).choices(['used', 'allocated'])
  command(program, 'prices', 'show the prices, or as the operator change them')
    .option('--cpu <usd>', 'per vCPU-hour', parseDollars)
    .option('--memory <usd>', 'per GiB-hour', parseDollars)
    .option('--storage <usd>', 'per GiB-month', parseDollars)
    .addOption(basis('cpu'))
    .addOption(basis('memory'))
    .action(async ({ json, cpu, memory, storage, ...bases }: PriceOptions) => {
      const patch = { vcpuHourUsd: cpu, memoryGiBHourUsd: memory, storageGiBMonthUsd: storage, ...bases }
      const list = new Catnap().prices
      const prices = await (Object.values(patch).some((value) => value !== undefined) ? list.update(patch) : list.get())
      print({ json }, prices, describePrices(prices))
    })

  command(program, 'spend', 'show what the project has spent this month, or set its cap')
    .option('--cap <usd|never>', 'pause its sandboxes at this much in a month', orNever(parseDollars))
    .action(async ({ json, cap }: JsonOption & { cap?: OrNever<number> }) => {
      const spending = new Catnap().spend
      const spend = await (cap === undefined ? spending.get() : spending.update({ monthlySpendCapUsd: orNull(cap) }))
      print({ json }, spend, describeSpend(spend))
    })
}
