// What is shown in the place of data: while it loads, when there is none, and when it cannot be had.
import type { ComponentChildren, VNode } from 'preact'
import { CatnapError, type Role } from '../../sdk/index.ts'
import { useHasRole } from '../data/account.ts'
import type { Query } from '../data/use-query.ts'
import { messageOf } from '../format.ts'
import { Button } from './button.tsx'
import { Icon, type IconName } from './icons.tsx'
import { Card, Page } from './page.tsx'

export function Notice({ tone, children }: { tone: 'warn' | 'bad'; children: ComponentChildren }): VNode {
  return (
    <div class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      <div>{children}</div>
    </div>
  )
}

export function Empty({
  icon,
  title,
  children,
}: {
  icon?: IconName
  title: string
  children?: ComponentChildren
}): VNode {
  return (
    <div class="empty">
      {icon && <Icon name={icon} />}
      <strong>{title}</strong>
      {children && <div class="muted">{children}</div>}
    </div>
  )
}

export function Failure({ error, onRetry }: { error: unknown; onRetry: () => void }): VNode {
  const { status, requestId } = error instanceof CatnapError ? error : {}
  return (
    <div class="empty failure" role="alert">
      <Icon name="warning" />
      <strong>{status === 404 ? 'Not found' : 'This could not be loaded'}</strong>
      <div class="muted">{messageOf(error)}</div>
      {requestId && <code class="muted">{requestId}</code>}
      <Button onPress={onRetry}>Try again</Button>
    </div>
  )
}

interface LoadedProps<Value> {
  query: Query<Value>
  children: (data: Value) => ComponentChildren
}

export function Loaded<Value>({ query: { data, error, reload }, children }: LoadedProps<Value>): VNode {
  if (data === undefined)
    return error ? (
      <Failure error={error} onRetry={reload} />
    ) : (
      <div class="loading" role="status" aria-label="Loading" />
    )
  return (
    <>
      {Boolean(error) && <Notice tone="warn">This may be out of date. {messageOf(error)}</Notice>}
      {children(data)}
    </>
  )
}

/** As `Loaded`, for the page of one item, whose title comes with its data. */
export function LoadedPage<Value>({
  parent,
  id,
  ...props
}: LoadedProps<Value> & { parent: string; id: string }): VNode {
  if (props.query.data !== undefined) return <Loaded {...props} />
  return (
    <Page parent={parent} title={id}>
      <Card>
        <Loaded {...props} />
      </Card>
    </Page>
  )
}

/** With a `title`, it stands for a whole page. */
export function ForRole({ role, title, children }: { role: Role; title?: string; children: ComponentChildren }): VNode {
  if (useHasRole(role)) return <>{children}</>
  const refusal = (
    <Card>
      <Empty icon="secrets" title={`This needs a key with the role ${role}`}>
        Sign out, and sign in with such a key.
      </Empty>
    </Card>
  )
  return title ? <Page title={title}>{refusal}</Page> : refusal
}
