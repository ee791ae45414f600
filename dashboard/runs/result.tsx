import type { VNode } from 'preact'
import type { FileChange, Run } from '../../sdk/index.ts'
import { useAccount } from '../data/account.ts'
import { download } from '../data/download.ts'
import { useQuery } from '../data/use-query.ts'
import { bytes, plainText } from '../format.ts'
import { Button } from '../ui/button.tsx'
import { Card } from '../ui/page.tsx'
import { Empty, Loaded } from '../ui/states.tsx'
import { Table } from '../ui/table.tsx'
import { Badge, Listing } from '../ui/values.tsx'

const LINE_TONES: Record<string, string> = { '+': 'good', '-': 'bad', '@': 'disk' }

function Change({ path, change, patch }: FileChange): VNode {
  return (
    <div class="change">
      <div class="card-head">
        <code>{plainText(path)}</code>
        <Badge state={change} />
      </div>
      {patch && (
        <pre class="listing patch" role="region" aria-label={`Changes to ${path}`} tabIndex={0}>
          {plainText(patch.slice(Math.max(0, patch.indexOf('\n@@') + 1)).trimEnd())
            .split('\n')
            .map((line) => (
              <span class={LINE_TONES[line.charAt(0)]}>{`${line}\n`}</span>
            ))}
        </pre>
      )}
    </div>
  )
}

export function Changes({ run: { id, endedAt } }: { run: Run }): VNode {
  const { runs } = useAccount().catnap
  const query = useQuery(`${id} ${endedAt}`, async (signal) => (endedAt ? runs.diff(id, { signal }) : null))
  return (
    <Card>
      <Loaded query={query}>
        {(diff) => (
          <>
            {diff === null && <Empty title="Its changes are known once it has ended" />}
            {diff?.items.length === 0 && <Empty title="It changed nothing in its workspace" />}
            {diff?.items.map((item) => (
              <Change {...item} />
            ))}
            {diff?.truncated && <div class="card-foot">It changed more than is listed.</div>}
          </>
        )}
      </Loaded>
    </Card>
  )
}

export function Output({ run: { id, output, artifacts, endedAt } }: { run: Run }): VNode {
  const { runs } = useAccount().catnap
  const save = async (name: string): Promise<void> => download(name, await runs.artifact(id, name))
  return (
    <>
      <Card title="Output">
        {output === null || output === undefined ? (
          <Empty title={endedAt ? 'It left no output' : 'Its output is known once it has ended'} />
        ) : (
          <Listing label="Output" text={JSON.stringify(output, null, 2)} />
        )}
      </Card>
      <Card title="Artifacts">
        <Table
          items={artifacts}
          keyOf={({ name }) => name}
          empty={<Empty title={endedAt ? 'It left no artifacts' : 'Its artifacts are known once it has ended'} />}
          columns={[
            { title: 'Name', kind: 'text', cell: ({ name }) => <code>{plainText(name)}</code> },
            { title: 'Size', kind: 'number', cell: ({ size }) => bytes(size) },
            {
              title: 'Actions',
              kind: 'actions',
              cell: ({ name }) => (
                <Button isSmall label={`Download ${name}`} onPress={() => save(name)}>
                  Download
                </Button>
              ),
            },
          ]}
        />
      </Card>
    </>
  )
}
