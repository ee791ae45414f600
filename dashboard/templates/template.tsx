import type { VNode } from 'preact'
import { useLocation } from 'preact-iso'
import type { Template } from '../../sdk/index.ts'
import { useAccount, useHasRole } from '../data/account.ts'
import { useList } from '../data/use-list.ts'
import { useQuery } from '../data/use-query.ts'
import { plainText } from '../format.ts'
import { pathTo } from '../paths.ts'
import { DialogButton } from '../ui/dialog.tsx'
import { Card, Page } from '../ui/page.tsx'
import { Empty, Loaded, LoadedPage, Notice } from '../ui/states.tsx'
import { ListTable } from '../ui/table.tsx'
import { Badge, Listing } from '../ui/values.tsx'
import { VERSION_COLUMNS } from './templates.tsx'

const MAX_LOG_LENGTH = 256 << 10

function BuildLog({ template: { id, version, state } }: { template: Template }): VNode {
  const { templates } = useAccount().catnap
  const read = async (signal: AbortSignal): Promise<{ text: string; isWhole: boolean }> => {
    let text = ''
    for await (const more of templates.logs(id, { follow: false, signal })) text = (text + more).slice(-MAX_LOG_LENGTH)
    return { text, isWhole: state !== 'building' }
  }
  const query = useQuery(id, read, { everyMs: ({ isWhole }) => (isWhole ? null : 3000) })
  const isCut = query.data?.text.length === MAX_LOG_LENGTH
  return (
    <Card
      title={`Build log of version ${version}`}
      about={isCut ? 'Its end. `catnap template logs` prints it all.' : undefined}
    >
      <Loaded query={query}>
        {({ text }) => (text ? <Listing label="Build log" text={text} /> : <Empty title="The log is empty" />)}
      </Loaded>
    </Card>
  )
}

function Versions({ name }: { name: string }): VNode {
  const { templates } = useAccount().catnap
  const list = useList(name, (signal) => templates.versions(name, { signal }))
  const linkTo = ({ version }: Template): VNode => (
    <a class="name" href={pathTo('templates', name, String(version))}>
      Version {version}
    </a>
  )
  return (
    <Card title="Versions">
      <ListTable
        list={list}
        columns={[{ title: 'Version', cell: linkTo }, ...VERSION_COLUMNS]}
        keyOf={({ id }) => id}
        empty={<Empty title="No versions" />}
      />
    </Card>
  )
}

export function TemplatePage({ id: name, tab: wanted }: { id: string; tab: string | undefined }): VNode {
  const { templates } = useAccount().catnap
  const { route } = useLocation()
  const canChange = useHasRole('developer')
  const reference = wanted ? `${name}:${wanted}` : name
  const query = useQuery(reference, (signal) => templates.get(reference, { signal }), { everyMs: 3000 })
  const remove = (
    <DialogButton
      kind="danger"
      text="Delete"
      title={`Delete ${name}?`}
      onSubmit={() => templates.delete(name).then(() => route(pathTo('templates')))}
    >
      <p>All of its versions go, and a build is cancelled. Its sandboxes go on.</p>
    </DialogButton>
  )
  return (
    <LoadedPage parent="Templates" id={reference} query={query}>
      {(template) => {
        const { version, state, error, warnings } = template
        const isOwn = version !== null
        return (
          <Page
            parent="Templates"
            title={isOwn ? `${template.name}:${version}` : template.name}
            badge={<Badge state={state} />}
            about={isOwn ? undefined : 'It is built in, and has no versions.'}
            actions={isOwn && canChange && remove}
          >
            {error && <Notice tone="bad">{plainText(error.message)}</Notice>}
            {warnings.map((warning) => (
              <Notice tone="warn">{plainText(warning)}</Notice>
            ))}
            {isOwn && <Versions name={template.name} />}
            {isOwn && canChange && <BuildLog template={template} />}
          </Page>
        )
      }}
    </LoadedPage>
  )
}
