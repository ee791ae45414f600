import type { ComponentChildren, VNode } from 'preact'
import { type List, MAX_LISTED } from '../data/use-list.ts'
import { count, NONE } from '../format.ts'
import { Button } from './button.tsx'
import { Loaded } from './states.tsx'

export interface Column<Item> {
  title: string
  cell: (item: Item) => ComponentChildren
  /** `actions` has no visible title. Only `text` is broken into lines, and it takes the room that is left. */
  kind?: 'number' | 'actions' | 'text'
}

interface TableProps<Item> {
  columns: (Column<Item> | false)[]
  keyOf: (item: Item) => string | number
  /** Shown when there are no items. */
  empty: VNode
}

/** On a narrow screen each row is a block, with the titles beside its cells. */
export function Table<Item>({ items, columns, keyOf, empty }: TableProps<Item> & { items: Item[] }): VNode {
  if (items.length === 0) return empty
  const shown = columns.filter((column) => column !== false)
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {shown.map(({ title, kind }) => (
              <th scope="col" class={kind && `is-${kind}`}>
                <span class={kind === 'actions' ? 'unseen' : undefined}>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {items.map((item) => (
            <tr key={keyOf(item)}>
              {shown.map(({ title, cell, kind }) => {
                const content = cell(item)
                const isBlank = content === null || content === undefined || content === '' || content === false
                return (
                  <td data-title={title} class={[kind && `is-${kind}`, isBlank && 'blank'].filter(Boolean).join(' ')}>
                    <div>{isBlank ? kind !== 'actions' && NONE : content}</div>
                  </td>
                )
              })}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  )
}

export function More({ list }: { list: List<unknown> }): VNode | null {
  if (!list.data?.isCut) return null
  return (
    <div class="card-foot">
      {list.data.items.length < MAX_LISTED ? (
        <Button onPress={list.showMore}>Show more</Button>
      ) : (
        `These are the first ${count(MAX_LISTED)}. The CLI lists them all.`
      )}
    </div>
  )
}

export function ListTable<Item>({ list, ...table }: TableProps<Item> & { list: List<Item> }): VNode {
  return (
    <>
      <Loaded query={list}>{({ items }) => <Table items={items} {...table} />}</Loaded>
      <More list={list} />
    </>
  )
}
