import type { VNode } from 'preact'
import { useEffect, useErrorBoundary, useRef, useState } from 'preact/hooks'
import { useLocation } from 'preact-iso'
import { useAccount } from '../data/account.ts'
import { pathTo, ROOT } from '../paths.ts'
import { Button } from '../ui/button.tsx'
import { Choice } from '../ui/choice.tsx'
import { Icon, Logo } from '../ui/icons.tsx'
import { Failure } from '../ui/states.tsx'
import { Content, SECTIONS } from './sections.tsx'
import { applyTheme, storedTheme, THEMES } from './theme.ts'

function Who(): VNode {
  const { project, isOperator, signOut } = useAccount()
  const [theme, setTheme] = useState(storedTheme)
  useEffect(() => applyTheme(theme), [theme])
  return (
    <div class="who">
      <div>
        <strong class="clip">{project?.name ?? 'No project'}</strong>
        <span class="muted clip">{[project?.role, isOperator && 'operator'].filter(Boolean).join(' · ')}</span>
      </div>
      <Button onPress={signOut}>Sign out</Button>
      <Choice label="Theme" options={THEMES} value={theme} onChange={setTheme} />
    </div>
  )
}

/** Keeps a page that fails from taking the navigation with it. */
function Guarded({ segments }: { segments: string[] }): VNode {
  const [error, reset] = useErrorBoundary()
  return error ? <Failure error={error} onRetry={reset} /> : <Content segments={segments} />
}

export function Frame(): VNode {
  const { path } = useLocation()
  const { project } = useAccount()
  const [section = project ? 'sandboxes' : 'hosts', ...rest] = path.slice(ROOT.length).split('/').filter(Boolean)
  const page = `${section}/${rest[0] ?? ''}`
  const [isMenuOpen, setMenuOpen] = useState(false)
  const main = useRef<HTMLElement>(null)
  const firstPage = useRef<string | null>(page)

  // As after a page load, the keyboard and a screen reader start from the top of a new page.
  useEffect(() => {
    if (firstPage.current === page) return
    firstPage.current = null
    main.current?.focus({ preventScroll: true })
    scrollTo(0, 0)
  }, [page])

  return (
    <div class="frame">
      <button class="button skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <header class="sidebar">
        <div class="brand">
          <a href={ROOT}>
            <Logo /> catnap
          </a>
          <button class="button menu" aria-expanded={isMenuOpen} onClick={() => setMenuOpen(!isMenuOpen)}>
            <Icon name="menu" /> Menu
          </button>
        </div>
        <div class={isMenuOpen ? 'drawer open' : 'drawer'}>
          <nav aria-label="Sections">
            {SECTIONS.map(({ name, title, startsGroup }) => (
              <a
                href={pathTo(name)}
                class={startsGroup ? 'group' : undefined}
                aria-current={name === section ? 'page' : undefined}
                onClick={() => setMenuOpen(false)}
              >
                <Icon name={name} /> {title}
              </a>
            ))}
          </nav>
          <Who />
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        <Guarded key={page} segments={[section, ...rest]} />
      </main>
    </div>
  )
}
