/** What the tabs of one user and scope say to each other about uploads. The version is in their channel's name. */

/** A tab's word that it is uploading. Of two that are, the one that began later gives way. */
export interface Claim {
  type: "claim";
  key: string;
  /** An id of the attempt, which sorts by the time at which it began. */
  attempt: string;
  progress: number;
}

export type Note =
  | Claim
  /** The attempt has ended without a result. */
  | { type: "release"; key: string; attempt: string }
  /** The database has news. */
  | { type: "written" };
