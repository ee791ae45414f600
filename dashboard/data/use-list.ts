import { useRef } from 'preact/hooks'
import { type Query, useQuery } from './use-query.ts'

/** One page of the API. */
const STEP = 100
export const MAX_LISTED = 1000

export interface Listed<Item> {
  items: Item[]
  isCut: boolean
}

export interface List<Item> extends Query<Listed<Item>> {
  showMore: () => void
}

export async function take<Item>(all: AsyncIterable<Item> | Promise<Item[]>, limit: number): Promise<Listed<Item>> {
  const items: Item[] = []
  for await (const item of await all) if (items.push(item) === limit) break
  return { items, isCut: items.length === limit }
}

/** The newest items of a list, kept up to date. */
export function useList<Item>(
  key: string,
  list: (signal: AbortSignal) => AsyncIterable<Item> | Promise<Item[]>,
  everyMs = 5000,
): List<Item> {
  const shown = useRef({ key, limit: STEP })
  if (shown.current.key !== key) shown.current = { key, limit: STEP }
  const query = useQuery(key, (signal) => take(list(signal), shown.current.limit), { everyMs })
  const showMore = (): void => {
    shown.current.limit = Math.min(MAX_LISTED, shown.current.limit + STEP)
    query.reload()
  }
  return { ...query, showMore }
}
