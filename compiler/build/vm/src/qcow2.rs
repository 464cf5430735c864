//! qcow2, version 3: the header, the clusters that are not all zeros, and then the tables.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use envc_store::Sparse;

use crate::fill;

const CLUSTER_BITS: u32 = 16;
const CLUSTER: usize = 1 << CLUSTER_BITS;
/// Says that nothing else refers to the cluster.
const UNSHARED: u64 = 1 << 63;

pub fn write_qcow2(mut raw: impl Read, size: u64, file: &File) -> io::Result<()> {
    let mut out = Clusters { out: Sparse(file), count: 0 };
    out.append(&[0])?;
    let (mut places, mut cluster, zeros) = (Vec::new(), Vec::new(), vec![0; CLUSTER]);
    for _ in 0..size.div_ceil(CLUSTER as u64) {
        cluster.clear();
        raw.by_ref().take(CLUSTER as u64).read_to_end(&mut cluster)?;
        places.push(if zeros.starts_with(&cluster) { 0 } else { out.append(&cluster)? | UNSHARED });
    }
    let tables = places.chunks(CLUSTER / 8).map(|part| Ok(out.append(&table(part))? | UNSHARED));
    let tables = tables.collect::<io::Result<Vec<_>>>()?;
    let top = out.append(&table(&tables))?;

    // Every cluster is used once, and so are those that say so.
    let total = |blocks: usize| out.count + blocks + (blocks * 8).div_ceil(CLUSTER);
    let blocks = (1..).find(|blocks| total(*blocks) <= blocks * CLUSTER / 2).unwrap_or_default();
    let first_block = out.append(&1_u16.to_be_bytes().repeat(total(blocks)))?;
    let places = Vec::from_iter((0..blocks).map(|block| first_block + (block * CLUSTER) as u64));
    let counts = out.append(&table(&places))?;

    let mut header = [0; 104];
    fill(
        &mut header,
        &[
            (0, b"QFI\xfb\0\0\0\x03"),
            (20, &CLUSTER_BITS.to_be_bytes()),
            (24, &size.to_be_bytes()),
            (36, &(tables.len() as u32).to_be_bytes()),
            (40, &top.to_be_bytes()),
            (48, &counts.to_be_bytes()),
            (56, &((blocks * 8).div_ceil(CLUSTER) as u32).to_be_bytes()),
            // Counts of 2^4 bits, and the header's length.
            (96, &[0, 0, 0, 4, 0, 0, 0, 104]),
        ],
    );
    file.write_all_at(&header, 0)
}

fn table(entries: &[u64]) -> Vec<u8> {
    entries.iter().flat_map(|entry| entry.to_be_bytes()).collect()
}

struct Clusters<'a> {
    out: Sparse<'a>,
    count: usize,
}

impl Clusters<'_> {
    /// Fills whole clusters, and returns where they start.
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let (start, count) = (self.count * CLUSTER, bytes.len().div_ceil(CLUSTER));
        self.out.write_all(bytes)?;
        self.out.write_all(&vec![0; count * CLUSTER - bytes.len()])?;
        self.count += count;
        Ok(start as u64)
    }
}
