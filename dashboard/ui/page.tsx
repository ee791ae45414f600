import type { ComponentChildren, VNode } from 'preact'
import { useEffect } from 'preact/hooks'
import { NONE } from '../format.ts'
import { pathTo } from '../paths.ts'

interface PageProps {
  title: string
  /** The section that it is an item of. */
  parent?: string
  badge?: ComponentChildren
  about?: ComponentChildren
  actions?: ComponentChildren
  children: ComponentChildren
}

export function Page({ title, parent, badge, about, actions, children }: PageProps): VNode {
  useEffect(() => {
    document.title = `${title} · catnap`
    return () => void (document.title = 'catnap')
  }, [title])
  return (
    <div class="stack page">
      <div class="page-head">
        <div>
          {parent && (
            <a class="parent" href={pathTo(parent.toLowerCase())}>
              ‹ {parent}
            </a>
          )}
          <div class="title">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <p class="muted">{about}</p>}
        </div>
        {actions && <div class="actions">{actions}</div>}
      </div>
      {children}
    </div>
  )
}

interface CardProps {
  title?: string
  about?: string
  actions?: ComponentChildren
  isPadded?: boolean
  children: ComponentChildren
}

export function Card({ title, about, actions, isPadded, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <div class="card-head">
          <div>
            <h2>{title}</h2>
            {about && <p class="muted">{about}</p>}
          </div>
          {actions && <div class="actions">{actions}</div>}
        </div>
      )}
      {isPadded ? <div class="stack padded">{children}</div> : children}
    </section>
  )
}

interface TabsProps {
  /** The segments of the address that the tabs are below. */
  base: string[]
  names: readonly string[]
  current: string
}

export function Tabs({ base, names, current }: TabsProps): VNode {
  return (
    <nav class="tabs" aria-label="Views">
      {names.map((name) => (
        <a href={pathTo(...base, name)} aria-current={name === current ? 'page' : undefined}>
          {name.charAt(0).toUpperCase() + name.slice(1)}
        </a>
      ))}
    </nav>
  )
}

export interface Figure {
  label: string
  value: string
  note?: string
  tone?: string
}

export function Figures({ figures }: { figures: Figure[] }): VNode {
  return (
    <dl class="figures">
      {figures.map(({ label, value, note, tone }) => (
        <div class="card">
          <dt>
            {tone && <i class={`dot ${tone}`} />}
            {label}
          </dt>
          <dd>{value}</dd>
          {note && <dd class="muted note">{note}</dd>}
        </div>
      ))}
    </dl>
  )
}

export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="facts">
      {Object.entries(facts).map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value === '' ? NONE : (value ?? NONE)}</dd>
        </div>
      ))}
    </dl>
  )
}
