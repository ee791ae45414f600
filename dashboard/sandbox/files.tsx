import type { VNode } from 'preact'
import { useEffect, useRef, useState } from 'preact/hooks'
import type { DirEntry, Sandbox } from '../../sdk/index.ts'
import { download } from '../data/download.ts'
import { MAX_LISTED } from '../data/use-list.ts'
import { bytes, count, messageOf, plainText } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { Icon } from '../ui/icons.tsx'
import { Card } from '../ui/page.tsx'
import { Empty, Notice } from '../ui/states.tsx'
import { Table } from '../ui/table.tsx'
import { Listing, Time } from '../ui/values.tsx'
import { below, crumbsOf, MAX_SHOWN_BYTES, type Place, visit } from './browsing.ts'

/** A download is put together in the browser's memory. */
const MAX_DOWNLOAD_BYTES = 512 << 20

function Folder({ entries, onOpen }: { entries: DirEntry[]; onOpen: (name: string) => void }): VNode {
  const nameOf = ({ name, type }: DirEntry): VNode => (
    <button class="link" onClick={() => onOpen(name)}>
      <Icon name={type === 'directory' ? 'folder' : 'file'} />
      {plainText(name)}
    </button>
  )
  return (
    <>
      <Table
        items={entries.slice(0, MAX_LISTED)}
        keyOf={({ name }) => name}
        empty={<Empty icon="folder" title="This folder is empty" />}
        columns={[
          { title: 'Name', kind: 'text', cell: nameOf },
          { title: 'Size', kind: 'number', cell: ({ type, size }) => type === 'file' && bytes(size) },
          { title: 'Mode', kind: 'number', cell: ({ mode }) => <code>{mode.toString(8).padStart(3, '0')}</code> },
          { title: 'Changed', kind: 'number', cell: ({ modifiedAt }) => <Time at={modifiedAt} /> },
        ]}
      />
      {entries.length > MAX_LISTED && <div class="card-foot">And {count(entries.length - MAX_LISTED)} more.</div>}
    </>
  )
}

function Content({ size, text }: { size: number; text: string | null }): VNode {
  if (text === null) return <Empty icon="file" title={`${bytes(size)} that are not text`} />
  if (text === '') return <Empty icon="file" title="This file is empty" />
  return (
    <>
      <Listing label="Content" text={text} />
      {size > MAX_SHOWN_BYTES && (
        <div class="card-foot">
          The first {bytes(MAX_SHOWN_BYTES)} of {bytes(size)}.
        </div>
      )}
    </>
  )
}

/** Nothing here polls or retries: each request would wake the sandbox, so each one is the user's. */
export function Files({ sandbox }: { sandbox: Sandbox }): VNode {
  const [place, setPlace] = useState<Place | null>(null)
  const [problem, setProblem] = useState('')
  const [isLoading, setLoading] = useState(sandbox.info.state === 'running')
  const turn = useRef(0)
  const picker = useRef<HTMLInputElement>(null)
  const crumbs = useRef<HTMLElement>(null)

  const show = async (find: () => Promise<Place | null>): Promise<void> => {
    const own = ++turn.current
    setLoading(true)
    const found = await find().catch(messageOf)
    if (own !== turn.current) return
    if (typeof found !== 'string') setPlace(found)
    setProblem(typeof found === 'string' ? found : '')
    setLoading(false)
  }
  const open = (path: string): Promise<void> => show(() => visit(sandbox.files, path))
  const enter = (path: string): void => {
    // The button that was pressed is about to go.
    crumbs.current?.focus()
    void open(path)
  }
  const upload = (folder: string, chosen: File[]): Promise<void> =>
    show(async () => {
      for (const file of chosen) await sandbox.files.write(below(folder, file.name), file)
      return visit(sandbox.files, folder)
    })
  const save = async (path: string, size: number): Promise<void> => {
    if (size > MAX_DOWNLOAD_BYTES)
      throw new Error(`The dashboard downloads up to ${bytes(MAX_DOWNLOAD_BYTES)}. Use \`catnap sandbox cp\`.`)
    await download(path.slice(path.lastIndexOf('/') + 1), await sandbox.files.readStream(path))
  }

  useEffect(() => {
    // The state on the page may be seconds old, so it is asked for again.
    if (isLoading)
      void show(async () => ((await sandbox.refresh()).state === 'running' ? visit(sandbox.files, '.') : null))
  }, [])

  const failure = problem && <Notice tone="bad">{problem}</Notice>
  if (!place) {
    const { state } = sandbox.info
    const isAsleep = state === 'standby'
    if (isLoading)
      return (
        <Card>
          <div class="loading" role="status" aria-label="Loading" />
        </Card>
      )
    return (
      <Card>
        {failure}
        <Empty icon={isAsleep ? 'moon' : 'folder'} title={`The sandbox is ${isAsleep ? 'asleep' : state}`}>
          {isAsleep || state === 'running' ? (
            <Button kind="primary" onPress={() => open('.')}>
              {isAsleep ? 'Wake it and show its files' : 'Show its files'}
            </Button>
          ) : (
            'Its files can be read once it runs.'
          )}
        </Empty>
      </Card>
    )
  }
  return (
    <Card>
      <div class="card-head">
        <nav class="crumbs" aria-label="Path" aria-busy={isLoading} ref={crumbs} tabIndex={-1}>
          {crumbsOf(place.path).map(({ name, path }) => (
            <button class="link" onClick={() => enter(path)}>
              {plainText(name)}
            </button>
          ))}
        </nav>
        <div class="actions">
          <Button onPress={() => open(place.path)}>Refresh</Button>
          {place.type === 'file' ? (
            <Button onPress={() => save(place.path, place.size)}>Download</Button>
          ) : (
            <Button onPress={() => picker.current?.click()}>Upload</Button>
          )}
          <input
            type="file"
            hidden
            multiple
            ref={picker}
            onChange={({ currentTarget: input }) => {
              void upload(place.path, [...(input.files ?? [])])
              input.value = ''
            }}
          />
        </div>
      </div>
      {failure}
      {place.type === 'file' ? (
        <Content {...place} />
      ) : (
        <Folder entries={place.entries} onOpen={(name) => enter(below(place.path, name))} />
      )}
    </Card>
  )
}
