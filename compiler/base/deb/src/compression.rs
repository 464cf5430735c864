use std::io::{self, Read};

use liblzma::stream::{CONCATENATED, Stream};
use serde::{Deserialize, Serialize};

/// Far above the 65 MiB that `xz -9` needs.
const XZ_MEMORY_LIMIT: u64 = 512 << 20;

/// Those that an image's layer may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn decode<'a>(self, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        let name = match self {
            Self::None => ".tar",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        };
        decompress(name, input)
    }
}

/// Decodes `input` by the extension of `name`.
pub fn decompress<'a>(name: &str, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let input = io::BufReader::with_capacity(128 << 10, input);
    Ok(match name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("xz") => {
            let stream = Stream::new_stream_decoder(XZ_MEMORY_LIMIT, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        Some("lzma") => {
            let stream = Stream::new_lzma_decoder(XZ_MEMORY_LIMIT)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        Some("gz") => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        Some("zst") => Box::new(zstd::Decoder::with_buffer(input)?),
        Some("tar") | None => Box::new(input),
        Some(_) => {
            let message = format!("`{name}` is not compressed with xz, lzma, zstd or gzip");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lzma() {
        let packed: &[u8] = b"\x5d\x00\x00\x04\x00\xff\xff\xff\xff\xff\xff\xff\xff\x00\x3c\x41\xfb\xff\xff\xff\xe0\x00\x00\x00";
        let text = io::read_to_string(decompress("data.tar.lzma", packed).unwrap());
        assert_eq!(text.unwrap(), "x");
    }
}
