import {
  createContext,
  createElement,
  type ReactElement,
  type ReactNode,
  useContext,
  useEffect,
  useMemo,
  useSyncExternalStore,
} from "react";
import { Seqline } from "../client.js";
import type { TokenSource } from "../connection/credentials.js";
import { SeqlineError } from "../error.js";
import type { SeqlineOptions } from "../options.js";

export interface SeqlineProviderProps extends SeqlineOptions {
  url: string | URL;
  /** Who is signed in, or `undefined` for a guest. Required, since a change of user must replace the client. */
  user: string | undefined;
  children?: ReactNode;
}

/** Where one user's client lives while its provider is mounted. Making one has no effect, so a render may. */
class Slot {
  client: Seqline | undefined;
  readonly #readers = new Set<() => void>();

  constructor(public props: SeqlineProviderProps) {}

  readonly subscribe = (reader: () => void): (() => void) => {
    this.#readers.add(reader);
    return () => void this.#readers.delete(reader);
  };

  open(): () => void {
    const { url, children: _, token, ...options } = this.props;
    // The newest callback, so that an inline function neither goes stale nor replaces the client.
    const newestToken = () => (this.props.token as Exclude<TokenSource, string>)();
    const client = new Seqline(url, { ...options, token: typeof token === "function" ? newestToken : token });
    this.#hold(client);
    return () => {
      this.#hold(undefined);
      client.close();
    };
  }

  #hold(client: Seqline | undefined): void {
    this.client = client;
    for (const reader of this.#readers) reader();
  }
}

/** The slot and not the client, since a change of context would make React give up HTML that is still streaming. */
const SlotContext = createContext<Slot | undefined>(undefined);

/** Makes a client once mounted, replaces it when the URL, the user or an option changes, and closes it when unmounted. */
export function SeqlineProvider(props: SeqlineProviderProps): ReactElement {
  const { children, ...options } = props;
  const identity = JSON.stringify(options, (_, value) => (typeof value === "function" ? true : value));
  // Replaced during the render, so that no frame shows one user's messages to the next.
  // biome-ignore lint/correctness/useExhaustiveDependencies: `identity` stands for the props
  const slot = useMemo(() => new Slot(props), [identity]);
  useEffect(() => {
    slot.props = props;
  });
  useEffect(() => slot.open(), [slot]);
  return createElement(SlotContext.Provider, { value: slot }, children);
}

/** The provider's client. There is none on the server, nor until the provider has mounted for its present user. */
export function useSeqline(): Seqline | undefined {
  const slot = useSlot();
  return useSyncExternalStore(
    slot.subscribe,
    () => slot.client,
    () => undefined,
  );
}

export function useUser(): string | undefined {
  return useSlot().props.user ?? undefined;
}

function useSlot(): Slot {
  const slot = useContext(SlotContext);
  if (!slot) throw new SeqlineError("no_provider", "Seqline's hooks need a <SeqlineProvider> above them");
  return slot;
}
