import type { Page } from '../../protocol/fields.ts'
import type { UsageRow } from '../../protocol/usage.ts'
import { CSV_HEADERS, toCsvLines } from '../http/csv.ts'
import { streamOf } from '../http/lines.ts'

const PLAIN = [
  'key',
  'kind',
  'name',
  'createdAt',
  'deletedAt',
  'runningMs',
  'standbyMs',
  'activeCpuMs',
  'allocatedCpuMs',
  'memoryMiBMs',
  'usedMemoryMiBMs',
  'storedMiBMs',
  'storedBytes',
] as const
const COSTS = ['cpu', 'memory', 'storage', 'total'] as const
const COMPARED = ['alwaysOn', 'withMinimum'] as const
const HEADINGS = [...PLAIN, ...[...COSTS, ...COMPARED].map((name) => `${name}MicroUsd`)]

function cellsOf(row: UsageRow): (string | number | null)[] {
  return [
    ...PLAIN.map((name) => row[name]),
    ...COSTS.map((name) => row.costMicroUsd[name]),
    ...COMPARED.map((name) => row.comparedMicroUsd[name]),
  ]
}

/** The first page is read before the reply begins, so that a wrong query still gets its status. */
export async function csvResponse(read: (cursor?: string) => Promise<Page<UsageRow>>): Promise<Response> {
  let page = await read()
  async function* texts(): AsyncGenerator<string> {
    yield toCsvLines([HEADINGS, ...page.items.map(cellsOf)])
    while (page.nextCursor !== null) yield toCsvLines((page = await read(page.nextCursor)).items.map(cellsOf))
  }
  return new Response(streamOf(texts()), { headers: CSV_HEADERS })
}
