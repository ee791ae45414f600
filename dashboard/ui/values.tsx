// Small things that many pages show.
import type { VNode } from 'preact'
import type { SandboxInfo } from '../../sdk/index.ts'
import { plainText, relativeTime, textOf } from '../format.ts'
import { pathTo } from '../paths.ts'

const TONES: Record<string, string[]> = {
  good: ['running', 'succeeded', 'ready', 'active', 'added', 'allowed'],
  frozen: ['frozen', 'standby'],
  disk: ['disk', 'creating', 'building', 'joining', 'queued'],
  warn: ['paused', 'blocked', 'draining', 'changed', 'public', 'ask', 'emulated', 'recovered', 'failing'],
  bad: ['lost', 'failed', 'unreachable', 'removed', 'denied', 'unsafe', 'regressed', 'capped'],
}

/** A class that sets a colour. */
export function toneOf(state: string): string {
  return Object.keys(TONES).find((tone) => TONES[tone]?.includes(state)) ?? 'quiet'
}

export function Badge({ state, text = state }: { state: string; text?: string }): VNode {
  return <span class={`badge ${toneOf(state)}`}>{text}</span>
}

export function SandboxBadge({ state, tier }: Pick<SandboxInfo, 'state' | 'tier'>): VNode {
  return state === 'standby' && tier ? <Badge state={tier} text={`standby · ${tier}`} /> : <Badge state={state} />
}

export function Time({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {relativeTime(Date.parse(at), Date.now())}
    </time>
  )
}

export function expiry({ expiresAt }: { expiresAt: string | null }): VNode | string {
  return expiresAt ? <Time at={expiresAt} /> : 'never'
}

export function ItemLink({ section, id, name }: { section: string; id: string; name?: string | null }): VNode {
  return (
    <a class={name ? 'name' : 'name mono'} href={pathTo(section, id)}>
      {name ?? id}
    </a>
  )
}

export function chips(texts: string[]): VNode | null {
  if (texts.length === 0) return null
  return (
    <span class="chips">
      {texts.map((text) => (
        <span class="chip">{text}</span>
      ))}
    </span>
  )
}

export function labelChips(labels: Record<string, string>): VNode | null {
  return chips(Object.entries(labels).map(([key, value]) => `${key}:${value}`))
}

/** The fields of an event, as `name value` pairs. */
export function pairs(fields: object): VNode | null {
  const given = Object.entries(fields).filter(([, value]) => textOf(value) !== '')
  if (given.length === 0) return null
  return (
    <span class="pairs">
      {given.map(([name, value]) => (
        <span>
          <span class="muted">{name}</span> {plainText(textOf(value))}
        </span>
      ))}
    </span>
  )
}

/** Scrolls by itself, so the keyboard must be able to reach it. */
export function Listing({ label, text }: { label: string; text: string }): VNode {
  return (
    <pre class="listing" role="region" aria-label={label} tabIndex={0}>
      {plainText(text)}
    </pre>
  )
}

export function Meter({ label, share, tone = 'frozen' }: { label: string; share: number; tone?: string }): VNode {
  const filled = Math.min(100, Math.max(0, share * 100))
  return (
    <div class={`meter ${tone}`} role="meter" aria-label={label} aria-valuenow={Math.round(filled)}>
      {filled > 0 && <i style={{ width: `${filled}%` }} />}
    </div>
  )
}
